VERSIONS <- c("mlogit")
library(mlogit)

build_index <- function(frame) dfidx(frame, idx = c("task", "alternative"), choice = "choice")

prepare_fit <- function(frame, spec, options = list()) {
  formula <- as.formula(paste("choice ~", paste(spec$attributes, collapse = " + "), "| 0"))
  arguments <- c(list(formula, build_index(frame)), options)
  function() {
    fit <- do.call("mlogit", arguments)
    stopifnot(all(diag(vcov(fit)) > 0))
    list(params = as.list(coef(fit)[spec$attributes]))
  }
}

prepare_conditional <- function(frame, spec) prepare_fit(frame, spec)

prepare_probit <- function(frame, spec) prepare_fit(frame, spec, list(probit = TRUE, seed = 1))
