base: digits
method.name: ccl
select: {top: 2, seeds: 3}
space:
  method.learning_rate: {log: [1e-4, 1e-2]}
  method.queue: [32, 128, 256]
  method.momentum: [0.8, 0.9, 0.99]
  method.temperature: {log: [0.1, 1]}
  method.distillation: {log: [0.03, 3]}
