"""Operations on the node. Routes and the tools of root agents call the same functions."""
