# ../corine.yaml on CORINE 2018 and one Landsat-8 scene around Lanjarón, Spain.
# There is one scene, so means over 150 m replace the study's second sensor.
name: corine-twin

sources:
  l8: {path: ../../../shared/data/lanjaron_corine/sat.tif, sensor: landsat}

reference:
  path: ../../../shared/data/lanjaron_corine/clc.gpkg
  label: CODE_18
  legend: corine_1
  classes: {512: drop}     # the only water body

features:
  l8_ndvi: {op: indices, of: l8, names: [NDVI]}
  # There is no second sensor. Means over 150 m stand in for a coarser one, under the same band names.
  means: {op: focal, of: [l8.blue, l8.green, l8.red, l8.nir], window: 5, statistics: mean}
  coarse:
    op: expression
    of: means
    formulas: {blue: l8_blue_mean_5, green: l8_green_mean_5, red: l8_red_mean_5, nir: l8_nir_mean_5}
  coarse_ndvi: {op: indices, of: coarse, names: [NDVI]}

unit: polygon
statistics: [min, mean, median, max, std]

scenarios:
  30 m: [l8.blue, l8.green, l8.red, l8.nir, l8_ndvi]
  150 m: [coarse, coarse_ndvi]
  30 m, all bands: [l8, l8_ndvi]

selection:
  30 m, reduced: {of: 30 m, method: elimination, classifier: lda, train: 0.8, sizes: [2, 5, 10, 14, 20]}

classifiers: [lda, random_forest]
validation: {folds: 5, repeats: 10}
map: {scenario: 30 m, classifier: random_forest}

analysis:
  factors:
    sensor: {30 m: 30 m, 150 m: 150 m}
  separability:
    sensors: {30 m: [l8, l8_ndvi], 150 m: [coarse, coarse_ndvi]}
    statistics: [median, std]
  # Only agricultural and forest polygons are this many.
  representativeness: {draws: 10, per_class: 40, folds: 2, repeats: 25, scenarios: [30 m], classifier: random_forest}
