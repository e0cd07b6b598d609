"""An assigner scores images against parts, such as centres or Gaussians, and keeps the parts true over tasks."""
