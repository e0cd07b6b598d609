"""Why a run scored as it did, worked out from what it stored. Nothing here trains or loads a model."""
