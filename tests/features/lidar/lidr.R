# lidR's bands for one cloud, as a table with a row per cell.
# Rscript lidr.R CLOUD TABLE.csv RESOLUTION raw|normalize
suppressMessages(library(lidR))
arguments <- commandArgs(TRUE)
resolution <- as.numeric(arguments[3])
options(lidR.progress = FALSE)
set_lidr_threads(1)

cloud <- readLAS(arguments[1], filter = "-drop_class 7 18 -drop_withheld")
as_table <- function(raster) terra::as.data.frame(raster, xy = TRUE, na.rm = FALSE)
models <- NULL
if (arguments[4] == "normalize") {
  models <- as_table(c(rasterize_terrain(cloud, resolution, tin()), rasterize_canopy(cloud, resolution, p2r())))
  names(models) <- c("x", "y", "dtm", "dsm")
  cloud <- normalize_height(cloud, tin())
}
shape <- function(x, y, z) if (length(z) >= 3) stdshapemetrics(x, y, z)
table <- as_table(pixel_metrics(cloud, .stdmetrics, resolution))
for (more in list(as_table(pixel_metrics(cloud, ~ shape(X, Y, Z), resolution)), models)) {
  if (!is.null(more)) table <- merge(table, more, by = c("x", "y"), all.x = TRUE)
}
bands <- setdiff(names(table), c("x", "y"))
table[bands] <- signif(table[bands], 8)
write.csv(table[!is.na(table$n), ], arguments[2], row.names = FALSE, na = "", quote = FALSE)
