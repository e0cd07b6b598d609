base: digits
method.name: cassle
select: {top: 2, seeds: 3}
space:
  method.base: [simclr, barlow, byol]
  method.learning_rate: {log: [1e-4, 1e-2]}
  method.distillation: {log: [0.3, 10]}
  method.temperature: {log: [0.1, 1], when: {method.base: simclr}}
