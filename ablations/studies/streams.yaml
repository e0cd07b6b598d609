# What it costs when kinds recur, come in unequal numbers, and are not counted for the method.
base: digits
metrics: [global/acc, global/ari, clusters]
variants:
  counted: {}
  uncounted: {data.clusters: auto}
grid:
  data.recurring: [0, 0.5]
  data.skew: [1, 4]
