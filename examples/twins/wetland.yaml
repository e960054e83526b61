# ../wetland.yaml on NEON's forest plots at Mountain Lake, Virginia: tree species, from the raw tiles to a map.
# Unlike the study, it keeps whole 20 m plots on one side of a split, because the crowns touch. That lowers the scores.
# Each plot is an island of 20 x 20 pixels, so the terrain indices carry little information.
name: wetland-twin

sources:
  hs:
    path: ../../../shared/data/neon_mlbs/HSI/*.tif
    wavelengths: ../../../shared/data/neon_mlbs/wavelengths.csv
    wavelength_range: [400, 2350]
    scale: 0.0001
  als: {path: ../../../shared/data/neon_mlbs/LAS/*.las}

# A tree can have several boxes.
reference: {path: ../../../shared/data/neon_mlbs/crowns.gpkg, label: taxonID, group: indvdID}

features:
  smooth: {op: savgol, of: hs, window: 13}
  mnf: {op: mnf, of: smooth, components: 30}
  si: {op: indices, of: smooth, names: [ARI2, CRI1, CM, IO, NDNI, RGRI, WWI]}
  # These files have no reflectance or pulse deviation, so those metrics and their textures are left out.
  alsf: {op: lidar, of: als, metrics: wetland}
  topo:
    op: terrain
    of: alsf.dtm
    names: [direct_insolation, diffuse_insolation, total_insolation, insolation_duration,
            modified_catchment_area, twi, mrvbf, mrrtf, tpi]
  ti_hs: {op: texture, of: [mnf, si], window: 3, measures: [mean, entropy]}
  ti_als:
    op: texture
    window: 3
    measures: [mean]
    of: [alsf.ara_mean, alsf.ara_mode, alsf.echo_ratio_mean, alsf.echo_ratio_min, alsf.echo_ratio_rms,
         alsf.echo_ratio_var, alsf.zcv, alsf.zcv_first, alsf.l3, alsf.l4, alsf.lkurt, alsf.lskew, alsf.imax,
         alsf.imean, alsf.imedian, alsf.isd, alsf.zsd_low, topo]

scenarios:
  HS: [mnf, si]
  HS+texture: [mnf, si, ti_hs]
  HS+LiDAR: [mnf, si, alsf, topo]
  HS+LiDAR+texture: [mnf, si, alsf, topo, ti_hs, ti_als]

classifiers: [catboost]
validation: {repeats: 10, train: 0.5, max_pixels: 8000}
map: {scenario: HS+LiDAR+texture, method: vote, also: HS}
