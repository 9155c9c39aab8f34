from tritone_backend.triton.voices import VoicesModel


class TritonPythonModel(VoicesModel):
    pass
