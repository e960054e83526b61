"""The CORINE Land Cover nomenclature of the European Environment Agency, with its standard colors."""

import re

CLASSES = {
    "1": ("Artificial surfaces", "#e6004d"),
    "11": ("Urban fabric", "#e6004d"),
    "111": ("Continuous urban fabric", "#e6004d"),
    "112": ("Discontinuous urban fabric", "#ff0000"),
    "12": ("Industrial, commercial and transport units", "#cc4df2"),
    "121": ("Industrial or commercial units", "#cc4df2"),
    "122": ("Road and rail networks and associated land", "#cc0000"),
    "123": ("Port areas", "#e6cccc"),
    "124": ("Airports", "#e6cce6"),
    "13": ("Mine, dump and construction sites", "#a600cc"),
    "131": ("Mineral extraction sites", "#a600cc"),
    "132": ("Dump sites", "#a64d00"),
    "133": ("Construction sites", "#ff4dff"),
    "14": ("Artificial, non-agricultural vegetated areas", "#ffa6ff"),
    "141": ("Green urban areas", "#ffa6ff"),
    "142": ("Sport and leisure facilities", "#ffe6ff"),
    "2": ("Agricultural areas", "#ffffa8"),
    "21": ("Arable land", "#ffffa8"),
    "211": ("Non-irrigated arable land", "#ffffa8"),
    "212": ("Permanently irrigated land", "#ffff00"),
    "213": ("Rice fields", "#e6e600"),
    "22": ("Permanent crops", "#e68000"),
    "221": ("Vineyards", "#e68000"),
    "222": ("Fruit trees and berry plantations", "#f2a64d"),
    "223": ("Olive groves", "#e6a600"),
    "23": ("Pastures", "#e6e64d"),
    "231": ("Pastures", "#e6e64d"),
    "24": ("Heterogeneous agricultural areas", "#ffe6a6"),
    "241": ("Annual crops associated with permanent crops", "#ffe6a6"),
    "242": ("Complex cultivation patterns", "#ffe64d"),
    "243": ("Land principally occupied by agriculture, with significant areas of natural vegetation", "#e6cc4d"),
    "244": ("Agro-forestry areas", "#f2cca6"),
    "3": ("Forest and semi-natural areas", "#80ff00"),
    "31": ("Forests", "#80ff00"),
    "311": ("Broad-leaved forest", "#80ff00"),
    "312": ("Coniferous forest", "#00a600"),
    "313": ("Mixed forest", "#4dff00"),
    "32": ("Scrub and/or herbaceous vegetation associations", "#ccf24d"),
    "321": ("Natural grasslands", "#ccf24d"),
    "322": ("Moors and heathland", "#a6ff80"),
    "323": ("Sclerophyllous vegetation", "#a6e64d"),
    "324": ("Transitional woodland-shrub", "#a6f200"),
    "33": ("Open spaces with little or no vegetation", "#e6e6e6"),
    "331": ("Beaches, dunes, sands", "#e6e6e6"),
    "332": ("Bare rocks", "#cccccc"),
    "333": ("Sparsely vegetated areas", "#ccffcc"),
    "334": ("Burnt areas", "#000000"),
    "335": ("Glaciers and perpetual snow", "#a6e6cc"),
    "4": ("Wetlands", "#a6a6ff"),
    "41": ("Inland wetlands", "#a6a6ff"),
    "411": ("Inland marshes", "#a6a6ff"),
    "412": ("Peat bogs", "#4d4dff"),
    "42": ("Maritime wetlands", "#ccccff"),
    "421": ("Salt marshes", "#ccccff"),
    "422": ("Salines", "#e6e6ff"),
    "423": ("Intertidal flats", "#a6a6e6"),
    "5": ("Water bodies", "#00ccf2"),
    "51": ("Inland waters", "#00ccf2"),
    "511": ("Water courses", "#00ccf2"),
    "512": ("Water bodies", "#80f2e6"),
    "52": ("Marine waters", "#00ffa6"),
    "521": ("Coastal lagoons", "#00ffa6"),
    "522": ("Estuaries", "#a6ffe6"),
    "523": ("Sea and ocean", "#e6f2ff"),
}
UNCLASSIFIED = ("990", "995", "999")


def parse_corine_code(label: str) -> str | None:
    """Return the digits of a code written as 311, 3.1.1 or "311 Broad-leaved forest", or None."""
    match = re.match(r"\d[\d.]*", label)
    code = match[0].replace(".", "") if match else ""
    return code if code[:3] in CLASSES or code in UNCLASSIFIED else None


def get_corine_class(code: str) -> tuple[str, str]:
    """Return the label, such as "31 Forests", and the color."""
    name, color = CLASSES[code]
    return f"{code} {name}", color
