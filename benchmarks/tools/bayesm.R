VERSIONS <- c("bayesm")
library(bayesm)

# Geyer's initial monotone sequence, which numpyro uses too.
compute_effective_size <- function(x) {
  rho <- drop(acf(x, lag.max = 999, plot = FALSE)$acf)
  pairs <- rho[c(TRUE, FALSE)] + rho[c(FALSE, TRUE)]
  length(x) / (2 * sum(cummin(pmax(pairs, 0))) - 1)
}

prepare_bayes <- function(frame, spec) {
  people <- unname(lapply(split(frame, frame$person), function(own) {
    list(y = own$alternative[own$choice == 1] + 1, X = as.matrix(own[spec$attributes]))
  }))
  size <- length(spec$attributes)
  data <- list(p = length(unique(frame$alternative)), lgtdata = people)
  prior <- list(ncomp = 1, Amu = 1e-6, nu = spec$df, V = spec$df * diag(size))
  mcmc <- list(R = spec$warmup + spec$samples, keep = 1, nprint = 0)
  function() {
    set.seed(0)
    capture.output(fit <- rhierMnlRwMixture(data, prior, mcmc))
    draws <- sapply(fit$nmix$compdraw[-seq_len(spec$warmup)], function(draw) {
      covariance <- solve(tcrossprod(draw[[1]]$rooti))
      c(draw[[1]]$mu, sqrt(diag(covariance)), cov2cor(covariance)[lower.tri(covariance)])
    })
    sizes <- apply(draws, 1, compute_effective_size)
    names <- c(spec$attributes, paste0("sd:", spec$attributes))
    list(
      params = as.list(setNames(rowMeans(draws)[seq_along(names)], names)),
      per = median(sizes),
      note = sprintf("%.0f effective samples, at least %.0f", median(sizes), min(sizes))
    )
  }
}
