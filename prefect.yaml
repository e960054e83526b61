# `prefect deploy --all` registers the flows for the workers of the pool `quadrat`, which run Quadrat's image.
# `quadrat serve RECIPE... --pool quadrat` does the same, and adds each recipe with its schedule.
name: quadrat

# The flows are installed with the package, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory: {directory: /tmp}

definitions:
  pool: &pool {name: quadrat}

deployments:
  - {name: any-recipe, entrypoint: quadrat_flows.flows.classification, work_pool: *pool}
  - {name: any-recipe, entrypoint: quadrat_flows.flows.monitoring, work_pool: *pool}
  - {name: any-recipe, entrypoint: quadrat_flows.flows.polygon_statistics, work_pool: *pool}
  - {name: any-run, entrypoint: quadrat_flows.flows.prediction, work_pool: *pool}
  - {name: uploads, entrypoint: quadrat_flows.flows.ingest_scenes, work_pool: *pool}
