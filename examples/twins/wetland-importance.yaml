# ../wetland-importance.yaml on NEON's forest plots at Mountain Lake, Virginia.
name: wetland-importance-twin

sources:
  hs:
    path: ../../../shared/data/neon_mlbs/HSI/*.tif
    wavelengths: ../../../shared/data/neon_mlbs/wavelengths.csv
    wavelength_range: [400, 2350]
    scale: 0.0001
  als: {path: ../../../shared/data/neon_mlbs/LAS/*.las}

reference:
  path: ../../../shared/data/neon_mlbs/crowns.gpkg
  label: taxonID
  group: indvdID
  # A coarser legend, as in the study.
  classes:
    red oaks: [QURU, QUCO2]
    white oaks: [QUAL, QUMO4]
    maples: [ACRU, ACPE, ACSA3]
    conifers: [PINUS, PITA, TSCA]
    other broadleaves: [AMLA, NYSY, LITU, MAGNO, OXYDE, PRSE2, BETUL, FAGR, CAGL8, ROPS, CATO6]
    QUERC: drop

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
  textures: {op: texture, of: [mnf, si, alsf, topo], window: 3}

scenarios:
  everything: [mnf, si, alsf, topo, textures]

selection:
  influential:
    of: everything
    method: importance
    keep: [mnf, si, alsf, topo]
    splits: 10
    train: 0.9
    at_least: 5
    control: false

classifiers: [catboost]
validation: {repeats: 2, max_pixels: 3000, audit: false}
map: false
