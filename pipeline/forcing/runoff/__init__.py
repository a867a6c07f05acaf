"""The runoff model of PESTGCN's section 2.2, as a water balance at each node."""
