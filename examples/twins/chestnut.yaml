# ../chestnut.yaml on two Sentinel-2 dates and the land-use parcels of one square kilometre of Slovenia.
# There is one set of parcels, so random splits replace the study's validation file.
name: chestnut-twin

sources:
  july:
    path: ../../../shared/data/slovenia_s2/s2_l1c_2015-07-11.tif
    bands: &eight [B02, B03, B04, B05, B06, B07, B08, B8A]
  september: {path: ../../../shared/data/slovenia_s2/s2_l1c_2015-09-09.tif, bands: *eight}

reference: {path: ../../../shared/data/slovenia_s2/LULC.gpkg, label: LULC_NAME}

features:
  july_pcs: {op: pca, of: july, components: 3}
  september_pcs: {op: pca, of: september, components: 3}
  both_pcs: {op: pca, of: [july, september], components: 3}
  # The pixels are 10 m, so the disks have fewer of them.
  july_emp: {op: profile, of: july_pcs, radii: [1, 2, 3, 4, 5]}
  september_emp: {op: profile, of: september_pcs, radii: [1, 2, 3, 4, 5]}
  both_emp: {op: profile, of: both_pcs, radii: [1, 2, 3, 4, 5]}

scenarios:
  July: [july]
  September: [september]
  both: [july, september]
  July+profiles: [july, july_emp]
  September+profiles: [september, september_emp]
  both+profiles: [july, september, both_emp]

classifiers: [random_forest]     # 100 trees
validation: {repeats: 10, train: 0.5}
map: {scenario: both+profiles, also: every}
