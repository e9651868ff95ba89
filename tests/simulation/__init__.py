"""A seeded simulation of a cluster: the product's own servers, in one process, on an engine in memory.

python -m tests.simulation 0-999        run a range of seeds
python -m tests.simulation 417 --trace  replay one, and tell what happened

plan       what a seed decides beforehand
world      virtual time, and an event loop for each server
isolation  shutting out real clocks, real randomness and memory addresses
engine     the store, as weak as its contract allows
network    sockets between servers
servers    starting, calling and ending them
faults     what goes wrong, and when
schema     the documents, and what writes and reads of them mean
workload   what clients ask
record     what they were told
truth      every version that reached the engine
checks     the record against the truth, and the truth against a serial replay
run        one seed from start to end
sabotage   breaking the product on purpose, to show that the checks notice
"""
