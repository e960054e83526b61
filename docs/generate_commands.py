"""Write commands.md, the command reference, from the click commands: python docs/generate_commands.py"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click

from quadrat_flows.cli import main

PAGE = Path(__file__).with_name("commands.md")
INTRODUCTION = """\
<!-- Generated from the commands' help by `python docs/generate_commands.py`. Edit the help, not this page. -->
# Command reference

`quadrat COMMAND --help` prints the same text, and `quadrat --version` prints the version. A command exits with status 2
when its input is invalid. [Environment variables](deployment.md#settings) set the defaults of some options.
"""


def build_reference_page() -> str:
    lines = [INTRODUCTION, "| Command | Purpose |\n|---|---|"]
    for name, command in main.commands.items():
        lines.append(f"| [`{name}`](#quadrat-{name}) | {_convert_to_markdown(command.get_short_help_str(limit=200))} |")
    for name, command in main.commands.items():
        lines.extend(_format_command(click.Context(command, info_name=f"quadrat {name}")))
    return "\n".join(lines) + "\n"


def _format_command(context: click.Context) -> Iterator[str]:
    command = context.command
    yield f"\n## {context.command_path}\n"
    yield _convert_to_markdown(inspect.cleandoc(command.help))
    yield f"\n```text\n{context.command_path} {' '.join(command.collect_usage_pieces(context))}\n```\n"
    yield "| Parameter | Meaning |\n|---|---|"
    for parameter in command.params:
        usage, description = parameter.get_help_record(context)
        # A backslash escapes a pipe inside a code span on GitHub, but is printed on the site.
        usage = f"<code>{usage.replace('|', '&#124;')}</code>" if "|" in usage else f"`{usage}`"
        yield f"| {usage} | {_convert_to_markdown(' '.join(description.split()))} |"
    yield "\n".join(["\n```sh", *re.findall(r"quadrat .*", command.epilog), "```"])


def _convert_to_markdown(help_text: str) -> str:
    """Escape the placeholders in `help_text`, such as <output>, which Markdown would read as HTML tags."""
    return help_text.replace("<", "&lt;")


if __name__ == "__main__":
    PAGE.write_text(build_reference_page(), encoding="utf-8")
