base: digits
method.name: cc
select: {top: 2, seeds: 3}
space:
  method.learning_rate: {log: [3e-4, 1e-2]}
  method.instance_temperature: {log: [0.1, 1]}
  method.cluster_temperature: {log: [0.3, 2]}
