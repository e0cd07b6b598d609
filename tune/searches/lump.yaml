base: digits
method.name: lump
select: {top: 2, seeds: 3}
space:
  method.base: [simsiam, barlow]
  method.learning_rate: {log: [1e-4, 1e-2]}
  method.mixup: {log: [0.05, 1]}
