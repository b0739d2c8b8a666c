"""`seedbed export`: a policy as an ONNX model, or as a folder to hand on."""
