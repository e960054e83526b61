"""One module for each section of the report. Each yields blocks, or none when the run has nothing for it."""
