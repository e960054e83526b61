# ../tree-nursery.yaml on NEON's 10 cm photographs of forest plots at Mountain Lake, Virginia.
# Unlike the study, it keeps whole plots on one side of a split, and selects windows and measures without the test data.
# Three hyperspectral bands replace the study's infrared camera and second flight.
name: tree-nursery-twin
# The southern plots, which have most of the crowns.
area: {west: 541700, south: 4134550, east: 542600, north: 4137000, crs: EPSG:32617}

sources:
  summer: {path: ../../../shared/data/neon_mlbs/RGB/*.tif, band_names: [red, green, blue]}
  # There is no colour-infrared camera or autumn flight. Three 1 m hyperspectral bands stand in for both.
  cir:
    path: ../../../shared/data/neon_mlbs/HSI/*.tif
    wavelengths: ../../../shared/data/neon_mlbs/wavelengths.csv
    wavelength_range: [[548, 552], [658, 662], [798, 802]]
  chm: {path: ../../../shared/data/neon_mlbs/CHM/*.tif}

reference:
  path: ../../../shared/data/neon_mlbs/crowns.gpkg
  label: taxonID
  group: indvdID
  buffer: 0.5       # keeps to the middle of each crown's box
  # The study's classes were of one size. This leaves the six species with over 40 crowns here.
  classes:
    rare:
      drop: true
      labels: [LITU, MAGNO, QUMO4, OXYDE, ACPE, PRSE2, PINUS, BETUL, FAGR, TSCA, PITA, CAGL8, ROPS, ACSA3, CATO6, QUERC]

mask: chm > 2 and ndvi > 0.5

features:
  ndvi: {op: indices, of: cir, names: [NDVI]}
  search:
    op: texture
    of: summer
    pick: highest_entropy
    offset: [-1, 1]
    window: [3, 7, 11, 15, 21, 27, 33, 41, 49]
  texture: {op: texture, of: summer, pick: highest_entropy, offset: [-1, 1], window: [21, 27]}
  texture_pcs: {op: pca, of: texture, matrix: correlation, components: scree}
  all_pcs: {op: pca, of: [summer, ndvi, texture], matrix: correlation, components: 10}

scenarios:
  1 spectral: [summer, ndvi]
  2 two sensors: [summer, ndvi, cir]
  3 all textures: [summer, ndvi, texture]
  5 texture components: [summer, ndvi, texture_pcs]
  6 components of all: [all_pcs]
  every window: [summer, ndvi, search]

selection:
  4 best measures: {of: 3 all textures, method: best_measure, classifier: minimum_distance}
  windows by accuracy: {of: every window, method: window, rule: bend, count: 2}
  windows by semivariograms: {of: every window, method: window, rule: semivariogram, count: 2}

classifiers: [{name: maximum_likelihood, class_weights: balanced}]
validation: {repeats: 10, train: 0.5, max_pixels: 20000, audit: false}
map: {scenario: 3 all textures, method: refit}
