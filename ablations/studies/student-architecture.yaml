# A student that the preset's images are too small for is shown as failed.
base: digits
metrics: [global/acc, known/acc, known/forgetting, newest_task/student_mean]
grid:
  method.student: [small, squeezenet1_1, squeezenet1_0, mobilenet_v3_small, shufflenet_v2_x0_5, mobilenet_v2, efficientnet_b0]
