# Tables and heads that follow from the codec's own code vectors.
code_features: 128
