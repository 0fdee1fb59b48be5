// ../regression.ppl in Stan, vectorised.
data {
  int rows;
  array[rows] int group;
  vector[rows] x, y;
}
transformed data {
  array[rows] int place;
  for (row in 1:rows) place[row] = group[row] + 1;
}
parameters {
  real level, slope;
  vector[10] intercept;
}
model {
  level ~ normal(0, 2);
  slope ~ normal(0, 2);
  intercept ~ normal(level, 1);
  y ~ normal(intercept[place] + slope * x, 1);
}
