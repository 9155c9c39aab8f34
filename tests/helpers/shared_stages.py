"""Rigs that share their loaded stages, because loading takes longer than most tests do."""

from helpers.rig import Rig
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import Settings

SLOTS = 4


class SharedStages:
    """Each bundle's stages in float32, which are loaded when they are first needed.

    The stages keep the states of voices and prefixes from one rig to the next. Only one of a
    bundle's rigs may have open streams at a time, because they all use the same rows.
    """

    def __init__(self):
        self._stages_by_folder = {}

    def rig(self, bundle, **options):
        """A new engine, on stages that earlier engines may have used."""
        if bundle.folder not in self._stages_by_folder:
            settings = Settings(slots=SLOTS, float32=True)
            self._stages_by_folder[bundle.folder] = load_stages(bundle, settings)
        return Rig(bundle, SLOTS, stages=self._stages_by_folder[bundle.folder], **options)
