# lidR's side of benchmarks/lidar.py, on one thread. Rscript lidar.R CLOUD FOLDER
# Leaves the normalised cloud, its standard metrics and the seconds of each step in the folder.
suppressMessages(library(lidR))
arguments <- commandArgs(TRUE)
options(lidR.progress = FALSE)
set_lidr_threads(1)
data.table::setDTthreads(1)

in_folder <- function(name) file.path(arguments[2], name)
seconds <- function(step) system.time(step)[["elapsed"]]
read <- function(file) readLAS(file, select = "xyzirc", filter = "-drop_class 7 18 -drop_withheld")
reading <- function(file) min(replicate(2, seconds(read(file))))

whole <- readLAS(arguments[1])
times <- c(read_raw = reading(arguments[1]), normalize = seconds(heights <- normalize_height(whole, tin())))
for (kind in c("las", "laz")) {
  writeLAS(heights, in_folder(paste0("heights.", kind)))
  times[paste0("read_", kind)] <- reading(in_folder(paste0("heights.", kind)))
}
cloud <- read(in_folder("heights.las"))
times["metrics"] <- seconds(metrics <- pixel_metrics(cloud, .stdmetrics, 1))
terra::writeRaster(metrics, in_folder("metrics.tif"), datatype = "FLT8S")
write.csv(t(times), in_folder("seconds.csv"), row.names = FALSE)
