# Early tasks have few images: FBCC against a frozen teacher, and each task's teacher against its student.
base: digits
data.imbalanced: true
metrics: [global/acc, known/acc, known/forgetting, newest_task/teacher_mean, newest_task/student_mean]
variants:
  fbcc: {}
  frozen-teacher: {method.distill_from: teacher}
