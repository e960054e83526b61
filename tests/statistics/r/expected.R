# Prints R's answers for table.csv, which is synthetic. In this folder:
#   Rscript expected.R car > car.csv        (needs car and caret)
#   Rscript expected.R WRS2 > WRS2.csv      (needs WRS2)
d <- read.csv("table.csv", stringsAsFactors = TRUE)
put <- function(test, names, values) cat(sprintf("%s,%s,%.12g\n", test, names, values), sep = "")
cat("test,name,value\n")

if (commandArgs(TRUE)[1] == "car") {
  options(contrasts = c("contr.sum", "contr.poly"))
  for (formula in c(value ~ sensor * cover, value ~ band * sensor * cover)) {
    table <- car::Anova(lm(formula, d), type = 3)[-1, ]
    size <- length(all.vars(formula)) - 1
    put(paste0("squares", size), rownames(table), table$`Sum Sq`)
    put(paste0("p", size), head(rownames(table), -1), head(table$`Pr(>F)`, -1))
  }
  levene <- car::leveneTest(value ~ sensor * cover, d)
  put("levene", c("f", "p_value"), c(levene$`F value`[1], levene$`Pr(>F)`[1]))
  shapiro <- shapiro.test(residuals(lm(value ~ sensor * cover, d)))
  put("shapiro_wilk", c("w", "p_value"), c(shapiro$statistic, shapiro$p.value))
  tukey <- TukeyHSD(aov(value ~ cover, d))$cover
  for (column in colnames(tukey)) put(paste("tukey", column), rownames(tukey), tukey[, column])

  mapped <- factor(levels(d$cover)[findInterval(d$value, c(2, 4)) + 1], levels(d$cover))
  caret <- caret::confusionMatrix(mapped, d$cover)
  put("caret", c("overall_accuracy", "kappa"), caret$overall[1:2])
  for (column in c("Precision", "Recall", "F1")) put(column, levels(d$cover), caret$byClass[, column])
} else {
  two <- WRS2::t2way(value ~ sensor * cover, d)
  effects <- c("sensor", "cover", "sensor:cover")
  put("q2", effects, unlist(two[c("Qa", "Qb", "Qab")]))
  put("p2", effects, unlist(two[c("A.p.value", "B.p.value", "AB.p.value")]))
  three <- WRS2::t3way(value ~ band * sensor * cover, d)
  effects <- c("band", "sensor", "cover", "band:sensor", "band:cover", "sensor:cover", "band:sensor:cover")
  put("q3", effects, unlist(three[c("Qa", "Qb", "Qc", "Qab", "Qac", "Qbc", "Qabc")]))
}
