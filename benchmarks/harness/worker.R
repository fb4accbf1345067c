# The same as worker.py, for a tool written in R.
job <- jsonlite::fromJSON(commandArgs(trailingOnly = TRUE)[1])
suppressMessages(source(job$tool))

timed <- function(path) {
  call <- get(paste0("prepare_", job$kind))(read.csv(path, check.names = FALSE), job$spec)
  seconds <- system.time(answer <- call())[["elapsed"]]
  list(seconds = seconds, answer = answer)
}

first <- timed(job$files[1])
whole <- as.numeric(Sys.time()) - job$started
status <- if (file.exists("/proc/self/status")) readLines("/proc/self/status") else character()
peak <- as.numeric(gsub("\\D", "", grep("VmHWM", status, value = TRUE))) / 1024
calls <- list(first)
warm <- numeric()
while (first$seconds <= 4 && length(warm) < job$calls && sum(warm) < 2) {
  calls[[2]] <- timed(job$files[2])
  warm <- c(warm, calls[[2]]$seconds)
}
versions <- sapply(VERSIONS, function(name) format(packageVersion(name)), simplify = FALSE)
result <- list(
  first = first$seconds, whole = whole, peak_mb = peak[1],
  warm = if (length(warm)) median(warm) else first$seconds,
  answers = lapply(calls, `[[`, "answer"), versions = versions
)
cat("\n", jsonlite::toJSON(result, auto_unbox = TRUE, digits = NA, na = "null"), "\n", sep = "")
