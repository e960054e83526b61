# The chestnut study (La Orotava, Tenerife): do a second date and morphological profiles improve a WorldView map?
name: chestnut
grid: {resolution: 1.6}

sources:
  march: {path: worldview2-march.tif, sensor: worldview, resampling: bilinear}    # leaves off
  may: {path: worldview3-may.tif, sensor: worldview, resampling: bilinear}        # leaves on

reference: {path: training-plots.gpkg, label: class}

features:
  march_pcs: {op: pca, of: march, components: 3}
  may_pcs: {op: pca, of: may, components: 3}
  both_pcs: {op: pca, of: [march, may], components: 3}
  # 3 components x 5 disks x opening and closing = 30 bands each.
  march_emp: {op: profile, of: march_pcs, radii: [2, 4, 6, 8, 10]}
  may_emp: {op: profile, of: may_pcs, radii: [2, 4, 6, 8, 10]}
  both_emp: {op: profile, of: both_pcs, radii: [2, 4, 6, 8, 10]}

scenarios:
  March: [march]
  May: [may]
  both: [march, may]
  March+profiles: [march, march_emp]
  May+profiles: [may, may_emp]
  both+profiles: [march, may, both_emp]

classifiers: [{name: random_forest, params: {trees: 500}}]
# One fixed split, as in the study. accuracy.json has the intervals, and quantity and allocation disagreement.
validation:
  reference: {path: validation-plots.gpkg, label: class}
# maps.json has the hectares of each class in each map.
map: {scenario: both+profiles, also: every}

# The monitoring that the study proposes. The first run is an ordinary one. Point the sources at a later year's images
# and run again: only ground whose imagery has altered is reclassified, and change.json says what moved. The study
# would train on the old map's unchanged pixels; Quadrat takes the unchanged plots, so as not to learn that map's errors.
monitor: {method: retrain}
