/* Two functions take turns. The simulated PMU is told to count the second as stalled. */
#include "../busy.h"
#include <fcntl.h>
#include <unistd.h>

KEEP void flowing(void) { SPIN(7); }
KEEP void stalled(void) { SPIN(7); }
KEEP void brief(void) { SPIN(3); }

int main(void) {
    int parameter = open("/sys/module/simpmu/parameters/stalled", O_WRONLY);
    for (int i = 0; i < 25; i++) {
        flowing();
        if (pwrite(parameter, "1", 1, 0) != 1) return 1;
        stalled();
        if (pwrite(parameter, "0", 1, 0) != 1) return 1;
    }
    brief();
    return 0;
}
