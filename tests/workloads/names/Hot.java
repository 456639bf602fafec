public class Hot {
    static int hot(int sum) {
        for (int i = 0; i < 100_000; i++) sum = sum * 31 + (sum >> 3) + i;
        return sum;
    }

    public static void main(String[] args) {
        int sum = 0;
        for (int i = 0; i < 2_000; i++) sum = hot(sum);
        System.out.println(sum);
    }
}
