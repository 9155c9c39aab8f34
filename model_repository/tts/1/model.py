from tritone_backend.triton.tts import TtsModel


class TritonPythonModel(TtsModel):
    pass
