# The wetland study (Warta River Mouth National Park), experiment 1: which textures matter?
# Every measure of every layer competes, on a part of the park and with a coarser legend.
# The answer is in selection.json and the report. wetland.yaml is experiment 2.
name: wetland-importance
area: representative-part.gpkg
grid: {resolution: 1}

sources:
  # Reflectance x 10,000. Bands beyond 2,350 nm are mostly noise.
  hs: {path: hyperspectral/*.tif, wavelengths: wavelengths.csv, wavelength_range: [400, 2350], scale: 0.0001}
  als: {path: lidar/*.laz}

reference:
  path: plots.gpkg        # the centres of the field circles
  radius: radius_m        # a column: 1 to 5 m
  label: formation        # 8 broad classes, each with at least 10 plots here

features:
  smooth: {op: savgol, of: hs, window: 13}
  mnf: {op: mnf, of: smooth, components: 30}
  si: {op: indices, of: smooth, names: [ARI2, CRI1, CM, IO, NDNI, RGRI, WWI]}
  alsf: {op: lidar, of: als, metrics: wetland}
  topo:
    op: terrain
    of: alsf.dtm
    names: [direct_insolation, diffuse_insolation, total_insolation, insolation_duration,
            modified_catchment_area, twi, mrvbf, mrrtf, tpi]
  textures: {op: texture, of: [mnf, si, alsf, topo], window: 3}    # all eight measures

scenarios:
  everything: [mnf, si, alsf, topo, textures]

selection:
  influential:
    of: everything
    method: importance
    keep: [mnf, si, alsf, topo]      # only textures can be dropped
    metric: macro_f1
    splits: 10
    train: 0.9
    at_least: 5                      # shuffling must lower the score in 5 of the 10 splits
    control: false                   # the study's rule alone; true also demands that a band beats noise

classifiers: [catboost]
# The selection is repeated inside each of these splits, to score it on plots that it never saw.
validation: {repeats: 5}
map: false
