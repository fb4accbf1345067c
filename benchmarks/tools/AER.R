VERSIONS <- c("AER")
library(AER)

prepare_tobit <- function(frame, spec) {
  formula <- reformulate(spec$variables, "y")
  function() {
    fit <- AER::tobit(formula, data = frame)
    stopifnot(all(diag(vcov(fit)) > 0))
    list(params = c(as.list(coef(fit)[spec$variables]), sigma = fit$scale))
  }
}
