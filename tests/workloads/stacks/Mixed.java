import java.lang.management.ManagementFactory;

/** Java that is interpreted, then compiled, and is called from C. */
public class Mixed {
    static int leaf(int n) {
        return n * n % 7;
    }

    static int middle(int n) {
        return leaf(n) + leaf(n + 1);
    }

    static int outer() {
        int sum = 0;
        for (int i = 0; i < 100_000; i++) sum += middle(i);
        return sum;
    }

    public static void main(String[] arguments) {
        var threads = ManagementFactory.getThreadMXBean();
        while (threads.getCurrentThreadCpuTime() < 600_000_000L) outer();
    }
}
