# A synthetic river valley: every scene and plot is generated.
# Reeds and sedges, and old and young forest, have the same colours. Only texture tells them apart.
name: synthetic-valley
area: {west: 600000, south: 5828820, east: 601680, north: 5830020, crs: "EPSG:32633"}

sources:                          # the catalogue has 2024 too: add --start 2024-06-01 --end 2024-08-31
  air: {catalog: catalog/catalog.json, collection: airborne, dates: 2023-06-01/2023-08-31}
  s2:
    catalog: catalog/catalog.json
    collection: sentinel-2-c1-l2a
    dates: 2023-06-01/2023-08-31  # three scenes, one with clouds
    bands: [blue, green, red, nir, swir16]
    composite: median
  ls:
    catalog: catalog/catalog.json
    collection: landsat-c2-l2
    dates: 2023-06-01/2023-08-31
    bands: [blue, green, red, nir, swir16]

reference: {path: plots.gpkg, label: cover, id: plot}

features:
  vi: {op: indices, of: air, names: [NDVI]}
  tex: {op: texture, of: air.nir, window: 5, offset: [[0, 1], [1, 0]], adaptive: true}

scenarios:
  Landsat: [ls]
  Sentinel-2: [s2]
  Airborne: [air, vi]
  Airborne + texture: [air, vi, tex]

validation: {repeats: 10, train: 0.5}
map: {scenario: best, probability_smoothing: 7, preserve_edges: true}
output: out
