/* The stand-in for NVML as one task of `srun --gpus-per-task=1` sees it: its one GPU is number 0, whichever file
 * under /dev it has. TASK_GPU is that file's number. */
#include "libnvidia-ml.c"

int nvmlDeviceGetMinorNumber(Gpu gpu, unsigned *number) { return *number = atoi(getenv("TASK_GPU")), SUCCESS; }
