# The wetland study (Warta River Mouth National Park), experiment 2: do textures improve a map of plant communities?
# The textures are those that experiment 1 (wetland-importance.yaml) pointed to in the study.
name: wetland
area: park.gpkg
grid: {resolution: 1}

sources:
  # Reflectance x 10,000. Bands beyond 2,350 nm are mostly noise.
  hs: {path: hyperspectral/*.tif, wavelengths: wavelengths.csv, wavelength_range: [400, 2350], scale: 0.0001}
  als: {path: lidar/*.laz}

reference:
  path: plots.gpkg        # the centres of the field circles
  radius: radius_m        # a column: 1 to 5 m
  label: community        # 18 classes

features:
  smooth: {op: savgol, of: hs, window: 13}
  mnf: {op: mnf, of: smooth, components: 30}
  si: {op: indices, of: smooth, names: [ARI2, CRI1, CM, IO, NDNI, RGRI, WWI]}
  # The study counts 93 metrics, and lists 83 distinct ones. Some need the extra bytes Reflectance and Deviation.
  alsf: {op: lidar, of: als, metrics: wetland}
  topo:
    op: terrain
    of: alsf.dtm
    names: [direct_insolation, diffuse_insolation, total_insolation, insolation_duration,
            modified_catchment_area, twi, mrvbf, mrrtf, tpi]
  ti_hs: {op: texture, of: [mnf, si], window: 3, measures: [mean, entropy]}
  # The study's 24. It counts the duration of insolation both here and among the terrain indices.
  ti_als:
    op: texture
    window: 3
    measures: [mean]
    of: [alsf.ara_mean, alsf.ara_mode, alsf.dev_mean, alsf.dev_range, alsf.dev_rms, alsf.dev_var,
         topo.insolation_duration, alsf.echo_ratio_mean, alsf.echo_ratio_min, alsf.echo_ratio_rms,
         alsf.echo_ratio_var, alsf.zcv, alsf.zcv_first, alsf.l3, alsf.l4, alsf.lkurt, alsf.lskew, alsf.imax,
         alsf.imean, alsf.imedian, alsf.rpcumzq10, alsf.rpcumzq30, alsf.isd, alsf.zsd_low]
  ti_topo: {op: texture, of: topo, window: 3, measures: [mean]}

scenarios:
  HS: [mnf, si]
  HS+texture: [mnf, si, ti_hs]
  HS+LiDAR: [mnf, si, alsf, topo]
  HS+LiDAR+texture: [mnf, si, alsf, topo, ti_hs, ti_als, ti_topo]

classifiers: [catboost]
# Every pair of scenarios is compared, overall and per class. The study's own t-test is `p_value_plain`.
validation: {repeats: 50, train: 0.5}
# Each scenario's map is the majority vote of its 50 models.
map: {method: vote, also: every}
