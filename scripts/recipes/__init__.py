"""One YAML file of corpora, codecs, speech LMs and evaluations, run as ordinary `qspt` commands."""
