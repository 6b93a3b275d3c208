# A point estimate from R: Rscript group_peers.R PACKAGE FORMULA CSV
# It prints the seconds of the fit alone, and then the estimates or, for mgcv, the fitted curve and its standard error.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(arguments[1], character.only = TRUE))
formula <- as.formula(arguments[2])
rows <- read.csv(arguments[3])

seconds <- system.time(fit <- switch(arguments[1],
  lme4 = lmer(formula, rows),
  glmmTMB = glmmTMB(formula, rows, family = binomial),
  mgcv = gam(formula, data = rows[rows$train == 1, ], method = "REML")
))[["elapsed"]]

values <- switch(arguments[1],
  lme4 = c(fixef(fit), as.data.frame(VarCorr(fit))$sdcor),
  glmmTMB = numeric(),
  mgcv = unlist(predict(fit, rows, se.fit = TRUE))
)
cat(seconds, format(values, digits = 12), "\n")
