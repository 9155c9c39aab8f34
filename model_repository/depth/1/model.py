from tritone_backend.triton.stage import StageModel


class TritonPythonModel(StageModel):
    stage = "depth"
