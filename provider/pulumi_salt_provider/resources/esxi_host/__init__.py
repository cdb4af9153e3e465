from pulumi_salt_provider.framework.objects import ObjectResource
from pulumi_salt_provider.framework.resource import Resource, Services
from pulumi_salt_provider.resources.esxi_host.handler import EsxiHostHandler


def resource(services: Services) -> Resource:
    return ObjectResource(EsxiHostHandler(services))
