# Many small programs. Each takes five processes: the driver, compiler, assembler and two to link.
PROGRAMS := $(foreach name,fixed steady switching,$(addprefix $(name).,$(shell seq 16)))

all: $(PROGRAMS)

$(PROGRAMS):
	cc -O2 -g -pthread $(W)/$(basename $@).c -o $@
