# Writes the data and glmnet's fits to it. Run it in this folder: Rscript make_fixtures.R
library(glmnet)
set.seed(1)
n <- 120
d <- 8
X <- round(sweep(matrix(rnorm(n * d), n) + rnorm(n) / 2, 2, 2^(0:(d - 1) %% 4 - 1), "*") + 1, 3)
z <- scale(X) %*% matrix(rnorm(d * 4) * (runif(d * 4) < 0.5), d) - log(-log(matrix(runif(n * 4), n)))
data <- data.frame(
  X,
  two = max.col(z[, 1:2]) - 1,
  three = max.col(z[, 1:3]) - 1,
  four = max.col(z) - 1,
  weight = sample(1:3, n, replace = TRUE),
  offset = round(rnorm(n) / 2, 3),
  fold = rep(0:4, length.out = n)
)
write.csv(data, "data.csv", row.names = FALSE)

lambdas <- c(0.1, 0.03, 0.003)
factors <- c(0, 2, 1, 1, 0.5, 1.5, 1, 1) # glmnet rescales them to a mean of 1, which they have.
cases <- rbind(
  expand.grid(y = c("two", "three", "four"), alpha = c(1, 0.5), standardize = c(FALSE, TRUE), extras = FALSE),
  data.frame(y = "two", alpha = c(1, 0.5), standardize = c(TRUE, FALSE), extras = TRUE)
)
fits <- NULL
for (i in seq_len(nrow(cases))) {
  case <- cases[i, ]
  binary <- case$y == "two"
  fit <- glmnet(
    X, data[[as.character(case$y)]],
    family = if (binary) "binomial" else "multinomial",
    alpha = case$alpha, lambda = lambdas, standardize = case$standardize,
    weights = if (case$extras) data$weight,
    offset = if (case$extras) data$offset,
    penalty.factor = if (case$extras) factors else rep(1, d),
    thresh = 1e-20, maxit = 1e8
  )
  for (point in seq_along(lambdas)) {
    for (logit in if (binary) list(coef(fit)) else coef(fit)) {
      values <- t(signif(logit[, point], 10))
      colnames(values) <- c("bias", paste0("X", 1:d))
      fits <- rbind(fits, data.frame(case, lambda = lambdas[point], values))
    }
  }
}
write.csv(fits, "fits.csv", row.names = FALSE)

cv <- cv.glmnet(X, data$two, family = "binomial", foldid = data$fold + 1, lambda = 0.2 * 0.7^(0:14), thresh = 1e-20)
write.csv(
  data.frame(
    lambda = cv$lambda, deviance = cv$cvm, error = cv$cvsd,
    best = cv$lambda == cv$lambda.min, one_se = cv$lambda == cv$lambda.1se,
    largest = glmnet(X, data$two, family = "binomial")$lambda[1]
  ),
  "validation.csv",
  row.names = FALSE
)
