# The rivals with the carried assigner, beside Gaussians on raw pixels. Their own settings are the preset's.
base: digits
metrics: [global/acc]
variants:
  pixels: {method.name: pixels}
  cassle-carried: {method.name: cassle, method.assignment: carried}
  lump-carried: {method.name: lump, method.assignment: carried}
  ccl-carried: {method.name: ccl, method.assignment: carried}
