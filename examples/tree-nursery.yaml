# The tree nursery study (Cirimido, Italy): tree species from 1 cm drone orthophotos, with and without texture.
name: tree-nursery

sources:
  summer: {path: rgb-summer.tif, band_names: [red, green, blue]}
  cir: {path: cir-summer.tif, band_names: [nir, red, green]}
  autumn: {path: rgb-autumn.tif, band_names: [red, green, blue]}
  dsm: {path: dsm.tif}

reference: {path: crowns.gpkg, label: species}     # small polygons in the middle of crowns

# The ground is flat, at 319 m. On a slope, use a canopy height model.
mask: dsm > 319 and ndvi > 0.5

features:
  ndvi: {op: indices, of: cir, names: [NDVI]}
  # All eight measures of the one summer band of highest entropy, pairing each pixel with the one up and to the right.
  search:
    op: texture
    of: [summer, cir]
    pick: highest_entropy
    offset: [-1, 1]
    window: [3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31, 33, 35, 37, 39, 41, 43, 45, 47, 49]
  # The two windows that the study's search found. Put in those of yours, from selection.json.
  texture: {op: texture, of: [summer, cir], pick: highest_entropy, offset: [-1, 1], window: [21, 27]}
  # The study read these counts off scree plots. `components: scree` and `components: kaiser` apply the rules.
  texture_pcs: {op: pca, of: texture, matrix: correlation, components: 5}
  all_pcs: {op: pca, of: [summer, ndvi, texture], matrix: correlation, components: 10}

scenarios:
  1 spectral: [summer, ndvi]
  2 two seasons: [summer, ndvi, autumn]
  3 all textures: [summer, ndvi, texture]
  5 texture components: [summer, ndvi, texture_pcs]
  6 components of all: [all_pcs]
  every window: [summer, cir, ndvi, search]

# Each of these is made inside the training part of a split, so its score is fair.
selection:
  # Of each group of measures and each window, the one that classifies best alone.
  4 best measures: {of: 3 all textures, method: best_measure, classifier: minimum_distance}
  windows by accuracy: {of: every window, method: window, rule: bend, count: 2}
  windows by semivariograms: {of: every window, method: window, rule: semivariogram, count: 2}

# Balanced weights give every species the same prior.
classifiers: [{name: maximum_likelihood, class_weights: balanced}]
validation: {repeats: 50, train: 0.5}
map: {scenario: 3 all textures, method: refit, also: [1 spectral, 6 components of all]}
