from pulumi_salt_provider.framework.resource import Resource, Services
from pulumi_salt_provider.resources.image.handler import ImageHandler, ImageResource


def resource(services: Services) -> Resource:
    return ImageResource(ImageHandler(services))
