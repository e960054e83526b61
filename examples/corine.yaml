# The CORINE study (Tokaj, Hungary): can satellite statistics tell CORINE's polygons apart, and does the sensor matter?
# Landsat and Sentinel-2 come from public catalogues. CORINE 2018 and the PlanetScope delivery are your own files.
name: corine
area: {west: 518000, south: 5317000, east: 543000, north: 5342000, crs: EPSG:32634}

sources:
  # The study's scenes are of 20 August. This takes the clearest day of the dry spell around it.
  s2: {catalog: earth-search, collection: sentinel-2-l2a, dates: 2018-08-13/2018-08-23, max_days: 1}
  l8:
    catalog: planetary-computer
    collection: landsat-c2-l2
    dates: 2018-08-13/2018-08-23
    where: {platform: landsat-8}
    max_days: 1
  ps: {path: planetscope/*_SR.tif, sensor: planetscope}

reference: {path: clc2018.gpkg, label: Code_18, legend: corine_1}     # rolled up to the five classes of level 1

features:
  s2_ndvi: {op: indices, of: s2, names: [NDVI]}
  l8_ndvi: {op: indices, of: l8, names: [NDVI]}
  ps_ndvi: {op: indices, of: ps, names: [NDVI]}

# One row for each polygon. Each sensor is measured on its own pixels.
unit: polygon
statistics: [min, mean, median, max, std]

scenarios:
  Landsat-8: [l8.blue, l8.green, l8.red, l8.nir, l8_ndvi]
  Sentinel-2: [s2.blue, s2.green, s2.red, s2.nir, s2_ndvi]
  PlanetScope: [ps.blue, ps.green, ps.red, ps.nir, ps_ndvi]
  Landsat-8, all bands: [l8, l8_ndvi]
  Sentinel-2, all bands: [s2, s2_ndvi]

# Recursive elimination, ranked by a forest. It is repeated inside each of the 50 splits, which takes most of the run.
selection:
  Landsat-8, reduced: &elimination
    of: Landsat-8
    method: elimination
    classifier: random_forest
    train: 0.8
    sizes: [2, 5, 10, 14, 20]
  Sentinel-2, reduced: {<<: *elimination, of: Sentinel-2}
  PlanetScope, reduced: {<<: *elimination, of: PlanetScope}

classifiers: [lda, {name: random_forest, params: {trees: 500}}]
validation: {folds: 5, repeats: 10}

# statistics.json
analysis:
  factors:
    sensor: {Landsat-8: Landsat-8, Sentinel-2: Sentinel-2, PlanetScope: PlanetScope}
  # Shapiro-Wilk, Levene, plain and trimmed ANOVA, Tukey groups, and band x sensor x class with omega squared.
  separability:
    sensors: {Landsat-8: [l8, l8_ndvi], Sentinel-2: [s2, s2_ndvi], PlanetScope: [ps, ps_ndvi]}
    statistics: [median, std]
    trim: 0.2
  # Foody's sample size is 196. Water has too few polygons for its share, and is left out of the draws.
  expected_accuracy: 0.85
  margin: 0.05
  representativeness:
    draws: 10
    per_class: 50
    folds: 2
    repeats: 25
    scenarios: [Landsat-8, Sentinel-2, PlanetScope]
    classifier: random_forest
