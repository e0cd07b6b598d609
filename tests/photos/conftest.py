import pytest

from fbcc.networks.backbone import Backbone


@pytest.fixture
def embedded(monkeypatch):
    """The pixels of every image that goes through a backbone in this process."""
    images, features = [], Backbone.features

    def counting(self, pixels, *arguments, **options):
        images.extend(image.tobytes() for image in pixels)
        return features(self, pixels, *arguments, **options)

    monkeypatch.setattr(Backbone, "features", counting)
    return images
