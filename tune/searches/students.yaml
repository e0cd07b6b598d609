# The paper's students on a CPU, for accuracy against parameters kept. 32 pixels is the least that all of them take.
base: fashion-mnist
data: {size: 32, per_class: 300}
train: {epochs: 5, batch_size: 64}
trials: 12
objective: [global/acc, parameters/total]
select: {top: 2, seeds: 3, rounds: 2}
space:
  method.student: [small, squeezenet1_1, squeezenet1_0, mobilenet_v3_small, shufflenet_v2_x0_5, mobilenet_v2, efficientnet_b0]
  method.students: {range: [2, 5]}
