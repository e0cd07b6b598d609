"""Teachers, students and the small layers on top of them. All are written as if for one device."""
