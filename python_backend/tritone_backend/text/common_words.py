"""Short, everyday English words. They tell "LATE" from "FBI", and "us" from "US"."""

# When one of these follows a capital letter and its full stop, a sentence has begun and no name.
FUNCTION_WORDS = frozenset(
    """
    a about after all also am an and any are as at be because been before but by can could did do
    does each for from had has have he her here him his how i if in is it its let me my next no not
    now of off on once or our out please she should so some thank thanks that the their them then
    there these they this those to too up us was we were what when where which who why with would
    yes you your can't don't didn't doesn't i'll i'm i've isn't it's let's that's we'll we're won't
    you'll you're
    """.split()
)

_OTHER_WORDS = """
    able act add age ago aid aim air area arm art ask away baby back bad bag ball bank bar base bed
    best big bill bit blue body book both box boy bus busy buy bye call came cap car card care case
    cash cat chat city code cold come cool copy cost cup cut dark data date day days dead deal dear
    desk dog done door dose down drop dry due ear east easy eat edit else end ends even ever exit
    eye face fact fail fall far fast fee feel fees few file fill find fine fire fit five fix food
    form four free fuel full fun game gas gate get gift give go goes gold gone good got half hand
    hard head hear heat held help hey hi high hit hold home hope hot hour huge ice idea item job
    join just keep key kids kind know land lane last late law lead led left less life like line link
    list live load loan lock log long look lose lost lot love low made mail main make man many map
    may meal mean meet men menu mind mine miss mode more most move much must name near need new news
    nice nine none note oh oil old one only open over own page paid pain park part pass past pay
    pet pick plan play plus post pull push put rain ram rate read real red rest ride risk road room
    rule run safe said sale same sat save saw say seat see sell send sent set ship shop show shut
    sick side sign sit site six size skip slow sold son soon spam stay step stop such sun sure take
    talk tap tax team tell ten term test text than time tip told took top tree trip true try turn
    two type unit urge use used user very view void wait walk want warm warn way week well went west
    wet wide wife will win wish word work wow year yet zero zone
    apple august china herb lima march mobile polish reading turkey
"""

COMMON_WORDS = FUNCTION_WORDS | frozenset(_OTHER_WORDS.split())
