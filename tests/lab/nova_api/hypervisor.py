"""Nova's fake hypervisor, with faults."""

from nova import exception
from nova.compute import power_state
from nova.image import glance
from nova.virt import fake

from lab.nova_api.faults import FAULTS


class Hypervisor(fake.FakeDriver):
    def spawn(self, context, instance, *args, **kwargs):
        if FAULTS.take("failed_spawns"):
            # After most other errors, Nova would try the other host.
            raise exception.BuildAbortException(instance_uuid=instance.uuid, reason="the lab failed this spawn")
        super().spawn(context, instance, *args, **kwargs)

    def finish_migration(self, context, migration, instance, *args, **kwargs):
        super().finish_migration(context, migration, instance, *args, **kwargs)
        if FAULTS.take("dead_resizes"):
            self.power_off(instance)
            # Nova would learn it only from a periodic task.
            instance.power_state = power_state.SHUTDOWN

    def finish_revert_migration(self, context, instance, *args, **kwargs):
        super().finish_revert_migration(context, instance, *args, **kwargs)
        instance.power_state = self.get_info(instance).state

    def pause(self, instance):
        self.instances[instance.uuid].state = power_state.PAUSED

    def unpause(self, instance):
        self.instances[instance.uuid].state = power_state.RUNNING

    def detach_interface(self, context, instance, vif):
        # The fake forgets a guest's interfaces when the guest moves to another host.
        self._interfaces.pop(vif["id"], None)

    def snapshot(self, context, instance, image_id, update_task_state):
        super().snapshot(context, instance, image_id, update_task_state)
        glance.get_default_image_service().update(context, image_id, {"status": "active"})
